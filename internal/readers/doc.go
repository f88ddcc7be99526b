// Package readers has only tests. They give seeds to the Go parsers of the systems that read them, in a module of its
// own, so that the SDK does not depend on those.
package readers
