package compat

// linkedReleases is empty in an ordinary build. runWithReleases replaces this file.
func linkedReleases() []release { return nil }
