package proxmoxtest

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
)

func applianceRoutes() []route {
	const (
		label      = `[a-zA-Z\d]([a-zA-Z\d-]*[a-zA-Z\d])?`
		component  = `[a-z\d]+(([._]|__|-*)[a-z\d]+)*`
		repository = `(` + label + `(\.` + label + `)*(:\d+)?/)?` + component + `(/` + component + `)*`
	)
	mayStore, mayFetch := needs("/storage/{storage}", "Datastore.AllocateTemplate"), needs("/nodes/{node}", "Sys.AccessNetwork")
	return []route{
		{method: http.MethodGet, path: "/nodes/{node}/aplinfo", handle: (*Cluster).listAppliances},
		{method: http.MethodPost, path: "/nodes/{node}/aplinfo", allow: mayStore, handle: (*Cluster).downloadAppliance,
			params: params{"storage": storageParam().required(), "template": stringParam().maxLen(255).required()}},
		{method: http.MethodGet, path: "/nodes/{node}/query-oci-repo-tags", only: Version91, allow: mayFetch,
			handle: (*Cluster).listImageTags, params: params{"reference": stringParam().pattern(repository).required()}},
		{method: http.MethodPost, path: storagePath + "/oci-registry-pull", only: Version91, handle: (*Cluster).pullImage,
			allow: func(r *request) error { return cmp.Or(mayStore(r), mayFetch(r)) },
			params: params{
				"reference": stringParam().pattern(repository + `:\w[\w.-]{0,127}`).required(), "filename": stringParam().maxLen(255),
			}},
	}
}

// appliance is an entry of the index of templates that every node has.
type appliance struct{ pkg, version, os, headline, extension string }

func appliances() []appliance {
	return []appliance{
		{"alpine-3.22-default", "20250617", "alpine", "LXC default image for alpine 3.22 (20250617)", "xz"},
		{"debian-12-standard", "12.12-1", "debian-12", "Debian 12 Bookworm (standard)", "zst"},
		{"debian-13-standard", "13.1-2", "debian-13", "Debian 13 Trixie (standard)", "zst"},
		{"ubuntu-24.04-standard", "24.04-2", "ubuntu-24.04", "Ubuntu 24.04 Noble (standard)", "zst"},
	}
}

func (a appliance) file() string { return a.pkg + "_" + a.version + "_amd64.tar." + a.extension }

func (a appliance) location() string { return "http://templates.example.test/system/" + a.file() }

// data is a stand-in that only begins like such a file.
func (a appliance) data() []byte {
	return []byte(map[string]string{"xz": xzMagic, "zst": zstdMagic}[a.extension] + a.file())
}

func (c *Cluster) listAppliances(*request) (any, error) {
	var rows []object
	for _, a := range appliances() {
		rows = append(rows, object{
			"template": a.file(), "package": a.pkg, "version": a.version, "os": a.os, "type": "lxc", "section": "system",
			"architecture": "amd64", "headline": a.headline, "description": a.headline + "\n", "location": a.location(),
			"source": "http://templates.example.test", "infopage": "http://templates.example.test",
			"md5sum": spoolOf("md5", a.data()).checksum(), "sha512sum": spoolOf("sha512", a.data()).checksum(),
		})
	}
	return rows, nil
}

// downloadAppliance is a download with the index's checksum, so a second one finds the file and succeeds.
func (c *Cluster) downloadAppliance(r *request) (any, error) {
	index := appliances()
	i := slices.IndexFunc(index, func(a appliance) bool { return a.file() == r.text("template") })
	if i < 0 {
		return nil, badParam("template", "no such template")
	}
	s, err := c.activeStorage(r.node.Name, r.text("storage"))
	if err != nil {
		return nil, err
	}
	if !s.holds("vztmpl") {
		return nil, failf("storage '%s' does not support templates", s.Name)
	}
	a := index[i]
	v, err := s.parseVolume(r.node.Name, "vztmpl/"+a.file())
	if err != nil {
		return nil, err
	}
	if _, decided := c.urls[a.location()]; !decided {
		c.urls[a.location()] = a.data()
	}
	maps.Copy(r.values, map[string][]string{
		"url": {a.location()}, "checksum-algorithm": {"sha512"}, "checksum": {spoolOf("sha512", a.data()).checksum()},
	})
	return r.forkDownload(v), nil
}

const imageScheme = "docker://"

func (c *Cluster) listImageTags(r *request) (any, error) {
	source := imageScheme + r.text("reference")
	var tags []string
	for _, served := range slices.Sorted(maps.Keys(c.urls)) {
		if tag, found := strings.CutPrefix(served, source+":"); found && c.urls[served] != nil {
			tags = append(tags, tag)
		}
	}
	if tags == nil {
		return nil, failf("command 'skopeo list-tags %s' failed: exit code 1", source)
	}
	return tags, nil
}

func (c *Cluster) pullImage(r *request) (any, error) {
	s, err := r.downloadStorage("vztmpl")
	if err != nil {
		return nil, err
	}
	name := safeFileName(cmp.Or(r.text("filename"), r.text("reference"))) + ".tar"
	v, err := s.parseVolume(r.node.Name, "vztmpl/"+name)
	if err != nil {
		return nil, err
	}
	if v.stored() != nil {
		return nil, failf("refusing to override existing file '%s'", name)
	}
	source := imageScheme + r.text("reference")
	return r.fork("ociregistrypull", name, func(w *worker) error {
		if err := w.work(1); err != nil {
			return err
		}
		data := c.urls[source]
		if data == nil || spoolOf("", data).fill(w, v, "") != nil || !v.storeFile() {
			return failf("command 'skopeo copy %s oci-archive:%s.tmp.%d' failed: exit code 1", source, v.path(), w.task.pid)
		}
		return nil
	}), nil
}
