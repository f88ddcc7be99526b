package cloudinit

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// emptyIgnition has the first version that both systems read.
const emptyIgnition = `{"ignition":{"version":"3.0.0"}}`

var ignitionVersion = regexp.MustCompile(`^[23]\.\d+\.\d+(-experimental)?$`)

// guestFile is a file for Ignition to write.
type guestFile struct {
	path string
	mode int
	data []byte
}

// ignitionConfig is as much of a config as must be understood to add files to it.
type ignitionConfig struct {
	Ignition struct {
		Version string
		Config  struct{ Replace struct{ Source string } }
	}
	Storage struct{ Files, Links, Directories []struct{ Path string } }

	source []byte
}

func (c ignitionConfig) isVersion2() bool { return strings.HasPrefix(c.Ignition.Version, "2.") }

// readIgnition returns errors that complete a sentence about the data, and quote none of it.
func readIgnition(data []byte, os OS) (c ignitionConfig, err error) {
	if data, err = plainText(data); err != nil {
		return c, err
	}
	switch f := detect(data); {
	case f == formatEmpty:
		data = []byte(emptyIgnition)
	case f != formatIgnition && f != formatUnknown:
		return c, fmt.Errorf("is %s, and %s reads an Ignition config", f.forOtherOS(), os.title())
	case !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")):
		return c, errors.New(`is not JSON, which opens with "{" and has no comments; turn a Butane config into an Ignition config with butane`)
	}
	if err := unmarshalJSON(data, &c); err != nil {
		return c, err
	}
	c.source = data
	switch {
	case !ignitionVersion.MatchString(c.Ignition.Version):
		return c, errors.New(`has no ignition.version such as "3.4.0"`)
	case c.isVersion2() && os != Flatcar:
		return c, fmt.Errorf("has version 2 of Ignition's format, which %s does not read; write version 3", os.title())
	case c.Ignition.Config.Replace.Source != "":
		return c, errors.New("has ignition.config.replace, which would drop the host name and the network; use merge")
	}
	return c, nil
}

// plainText takes the packing and the byte-order mark off data that is to be read here.
func plainText(data []byte) ([]byte, error) {
	data, err := gunzip(data, maxUserDataBytes)
	switch {
	case err != nil:
		return nil, err
	case len(data) > maxUserDataBytes:
		return nil, errors.New(tooLarge)
	case isUTF16(string(window(data))) || !utf8.Valid(data):
		return nil, errors.New("is not UTF-8 text; save it as UTF-8")
	}
	return bytes.TrimPrefix(data, []byte(byteOrderMark)), nil
}

// unmarshalJSON names the line of a mistake, and not its text, which may be a secret.
func unmarshalJSON(data []byte, into any) error {
	err := json.Unmarshal(data, into)
	line := func(offset int64) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("is not valid JSON at line %d", line(e.Offset))
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("has a value of the wrong type at line %d", line(e.Offset))
	}
	return err
}

// jsonObject keeps the values that it does not edit as they are.
type jsonObject map[string]json.RawMessage

// take removes a key in any letter case, as Ignition reads it, and decodes its value.
func (o jsonObject) take(name string, into any) error {
	for _, key := range slices.Sorted(maps.Keys(o)) {
		if !strings.EqualFold(key, name) {
			continue
		}
		if err := json.Unmarshal(o[key], into); err != nil {
			return err
		}
		delete(o, key)
	}
	return nil
}

// withFiles returns the config with more files. One whose path the config has already is left out.
func (c ignitionConfig) withFiles(files []guestFile) ([]byte, error) {
	var root, storage jsonObject
	var entries []json.RawMessage
	if err := json.Unmarshal(c.source, &root); err != nil {
		return nil, err
	}
	if err := root.take("storage", &storage); err != nil {
		return nil, err
	}
	if err := storage.take("files", &entries); err != nil {
		return nil, err
	}
	taken := map[string]bool{}
	for _, node := range slices.Concat(c.Storage.Files, c.Storage.Links, c.Storage.Directories) {
		taken[path.Clean(node.Path)] = true
	}
	for _, file := range files {
		if !taken[file.path] {
			entries = append(entries, c.entry(file))
		}
	}
	if storage == nil {
		storage = jsonObject{}
	}
	var err error
	if storage["files"], err = json.Marshal(append([]json.RawMessage{}, entries...)); err != nil {
		return nil, err
	}
	if root["storage"], err = json.Marshal(storage); err != nil {
		return nil, err
	}
	return json.Marshal(root)
}

// entry quotes with %q, which is JSON for the ASCII of a checked path. Version 2 overwrites without being told.
func (c ignitionConfig) entry(f guestFile) json.RawMessage {
	return fmt.Appendf(nil, `{%s,"path":%q,"mode":%d,"contents":{"source":"data:;base64,%s"}}`,
		either(c.isVersion2(), `"filesystem":"root"`, `"overwrite":true`), f.path, f.mode, base64.StdEncoding.EncodeToString(f.data))
}

// afterburnNetwork is the network-config without which Afterburn fails the first boot. It becomes kernel arguments for
// the initramfs, where Ignition may have to download. Those name no device, so only a sole NIC's addresses go there.
func (n Network) afterburnNetwork() mapping {
	config := sequence{}
	if links := n.links(); len(links) == 1 && links[0].nic != nil && len(links[0].Addresses) > 0 && !links[0].DHCP4 {
		l := links[0]
		static := Addressing{Addresses: l.Addresses}
		for _, r := range slices.Backward(l.allRoutes()) {
			switch {
			case r.To.Bits() != 0 || r.Table != 0:
			case r.Via.Is4():
				static.Gateway4 = r.Via
			default:
				static.Gateway6 = r.Via
			}
		}
		config = append(config, static.device1("physical", l.name, 0, nil))
		if len(l.Nameservers) > 0 { // Afterburn joins several with commas, where dracut's argument takes one
			config = append(config, mapping{{"type", text("nameserver")}, {"address", stringers(l.Nameservers[:1])}})
		}
	}
	return mapping{{"version", literal("1")}, {"config", config}}
}
