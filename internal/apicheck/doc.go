// Package apicheck holds the tests that keep the public packages to one set of conventions.
package apicheck
