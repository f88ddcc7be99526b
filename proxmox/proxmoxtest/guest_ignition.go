package proxmoxtest

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/netip"
	"net/url"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// ignitionSetup runs Afterburn and then Ignition on the files of a seed. Without a seed, both leave the image as it is.
func ignitionSetup(seed map[string][]byte, os GuestOS) guestSetup {
	if seed == nil {
		return guestSetup{}
	}
	hostname, readable := afterburn(seed)
	files, valid := ignition(seed, os)
	setup := guestSetup{hostname: hostname, files: files, static: map[string][]netip.Prefix{}, failed: !readable || !valid}
	if name, ok := files["/etc/hostname"]; ok {
		setup.hostname = strings.TrimSpace(string(name))
	}
	profile, mac, address := networkdUnit, networkdMAC, networkdAddress
	if os == GuestFedoraCoreOS {
		profile, mac, address = keyfilePath, keyfileMAC, keyfileAddress
	}
	for path, data := range files {
		nic := mac.FindSubmatch(data)
		if !profile.MatchString(path) || nic == nil {
			continue
		}
		key := strings.ToLower(string(nic[1]))
		for _, match := range address.FindAllSubmatch(data, -1) {
			setup.static[key] = append(setup.static[key], prefixes(string(match[1]))...)
		}
	}
	return setup
}

var (
	networkdUnit    = regexp.MustCompile(`^/etc/systemd/network/[^/]+\.network$`)
	networkdMAC     = regexp.MustCompile(`(?m)^(?:Permanent)?MACAddress=(\S+)`)
	networkdAddress = regexp.MustCompile(`(?m)^Address=(\S+)`)
	keyfilePath     = regexp.MustCompile(`^/etc/NetworkManager/system-connections/[^/]+$`)
	keyfileMAC      = regexp.MustCompile(`(?m)^mac-address=(\S+)`)
	keyfileAddress  = regexp.MustCompile(`(?m)^address\d+=([^,\s]+)`)
)

// afterburn needs all four files, an instance ID and a network-config of version 1. It takes a host name only from a
// cloud-config, which must have one.
func afterburn(seed map[string][]byte) (hostname string, ok bool) {
	var read struct {
		ID       string `yaml:"instance-id"`
		Config   []yaml.Node
		Hostname string
	}
	userData, hasUserData := seed["user-data"]
	_, hasVendorData := seed["vendor-data"]
	ok = hasUserData && hasVendorData && yaml.Unmarshal(seed["meta-data"], &read) == nil && read.ID != "" &&
		yaml.Unmarshal(seed["network-config"], &read) == nil && read.Config != nil
	if !ok || !bytes.HasPrefix(userData, []byte("#cloud-config")) {
		return "", ok
	}
	read.Hostname = ""
	err := yaml.Unmarshal(userData, &read)
	return read.Hostname, err == nil && read.Hostname != ""
}

// ignition returns the files that the config writes, of those whose content it holds itself.
func ignition(seed map[string][]byte, os GuestOS) (files map[string][]byte, ok bool) {
	var text []byte
	for _, name := range []string{"user-data", "vendor-data"} {
		if len(text) == 0 && !bytes.HasPrefix(seed[name], []byte("#cloud-config\n")) {
			text = seed[name]
		}
	}
	if len(text) == 0 {
		return nil, true
	}
	var config struct {
		Ignition struct{ Version string }
		Storage  struct {
			Files []struct {
				Path     string
				Contents struct{ Source string }
			}
		}
	}
	err := json.Unmarshal(text, &config)
	major, _, _ := strings.Cut(config.Ignition.Version, ".")
	if err != nil || (major != "3" && (major != "2" || os != GuestFlatcar)) {
		return nil, false
	}
	files = map[string][]byte{}
	for _, file := range config.Storage.Files {
		if _, twice := files[file.Path]; twice && major == "3" {
			return nil, false
		}
		files[file.Path] = dataOfURL(file.Contents.Source)
	}
	return files, true
}

// dataOfURL returns nothing for what is no data URL, since the guest has no network to download from.
func dataOfURL(source string) []byte {
	media, encoded, _ := strings.Cut(source, ",")
	text, err := url.PathUnescape(encoded)
	if err != nil || !strings.HasPrefix(media, "data:") {
		return nil
	}
	if !strings.HasSuffix(media, ";base64") {
		return []byte(text)
	}
	data, _ := base64.StdEncoding.DecodeString(text)
	return data
}
