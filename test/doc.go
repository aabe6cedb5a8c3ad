// Package test runs the built binary on loopback. It needs only Go.
// Tests that need root or other programs are in the folders below.
package test
