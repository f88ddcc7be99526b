// Command apigen writes the packages below proxmox/api, and the transport's table of routes. Run it from the root of
// the module:
//
//	go run ./internal/apigen [-check] [-drop] [VERSION=FILE ...]
//
// It reads the schemas in $PVEKIT_CONFORMANCE_DATA/schema, if that is set, and each FILE. A FILE is such a schema,
// or the /pve-docs/api-viewer/apidoc.js that a node serves. The folder overlay supplies what the schemas lack.
//
// proxmox/api/names.txt lists every name that was ever generated. A run that would change or remove one fails.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

type settings struct {
	dir         string   // of proxmox/api
	routes      string   // the file for the table of routes; none is written if empty
	data        string   // PVEKIT_CONFORMANCE_DATA
	sources     []string // VERSION=FILE
	check, drop bool
}

func main() {
	s := settings{data: os.Getenv("PVEKIT_CONFORMANCE_DATA")}
	flag.StringVar(&s.dir, "dir", filepath.Join("proxmox", "api"), "the folder of package api")
	flag.StringVar(&s.routes, "routes", filepath.Join("internal", "transport", "routes"+generatedSuffix), "the file for the table of routes")
	flag.BoolVar(&s.check, "check", false, "write nothing, and fail if the generated code is stale")
	flag.BoolVar(&s.drop, "drop", false, "remove what none of the schemas has, which breaks programs that use it")
	flag.Parse()
	s.sources = flag.Args()
	if err := run(s); err != nil {
		fmt.Fprintln(os.Stderr, "apigen:", err)
		os.Exit(1)
	}
}

func run(s settings) error {
	promised, err := readNames(filepath.Join(s.dir, namesFile))
	if err != nil {
		return err
	}
	schemas, err := loadSchemas(s.data, s.sources)
	if err != nil {
		return err
	}
	o, err := loadOverlay()
	if err != nil {
		return err
	}
	files, err := generate(schemas, o, promised, s.drop)
	if err != nil {
		return err
	}
	err = store(s.dir, files, s.check)
	if s.routes == "" {
		return err
	}
	return errors.Join(err, storeRoutes(s.routes, schemas, s.check))
}

// generate returns the files by their paths below proxmox/api.
func generate(schemas []schema, o overlay, promised names, drop bool) (map[string][]byte, error) {
	areas, err := buildAreas(schemas, o, promised)
	if err != nil {
		return nil, err
	}
	files, now := map[string][]byte{}, names{}
	for _, a := range areas {
		now.record(a)
		if err := a.render(files); err != nil {
			return nil, err
		}
	}
	if err := promised.keptBy(now, drop); err != nil {
		return nil, err
	}
	files[namesFile] = now.text()
	return files, nil
}

// store writes the files that differ, and removes generated files that are not among them.
func store(dir string, files map[string][]byte, check bool) error {
	existing, err := fs.Glob(os.DirFS(dir), "*/*"+generatedSuffix)
	if err != nil {
		return err
	}
	names := slices.Sorted(slices.Values(slices.AppendSeq(existing, maps.Keys(files))))
	var faults []error
	for _, name := range slices.Compact(names) {
		path := filepath.Join(dir, name)
		old, err := os.ReadFile(path)
		content, wanted := files[name]
		switch {
		case err == nil && wanted && bytes.Equal(bytes.ReplaceAll(old, []byte("\r\n"), []byte("\n")), content):
		case check:
			faults = append(faults, fmt.Errorf("%s is stale: run `go run ./internal/apigen`", path))
		case !wanted:
			faults = append(faults, os.Remove(path))
		default:
			faults = append(faults, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644))
		}
	}
	return errors.Join(faults...)
}
