// With this, preempted.go uses cgo, and can be a library for calls_library.c.
package main

import "C"

//export run
func run() { collect() }
