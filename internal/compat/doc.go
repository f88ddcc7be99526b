// Package compat holds the tests that keep stored data opening: the VMs, seeds and progress that a release left
// behind must mean the same to today's code. docs/testing.md describes them.
package compat
