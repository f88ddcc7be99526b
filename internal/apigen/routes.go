package main

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// storeRoutes writes the table in which the transport finds the pattern of any request's path.
func storeRoutes(file string, schemas []schema, check bool) error {
	patterns := map[string]bool{}
	for _, s := range schemas {
		for operation := range s.endpoints {
			_, pattern, _ := strings.Cut(operation, " ")
			patterns[pattern] = true
		}
	}
	text := fmt.Appendf(nil, "%spackage transport\n\nconst routePatterns = `\n%s\n`\n",
		generatedHead, strings.Join(slices.Sorted(maps.Keys(patterns)), "\n"))
	return store(filepath.Dir(file), map[string][]byte{filepath.Base(file): text}, check)
}
