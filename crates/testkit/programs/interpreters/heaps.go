// Leaks beside a function that allocates ten times as much and keeps nothing. It never asks for a profile itself.
// It waits for its sampler to be switched on, and at the end for its input to end.
package main

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"time"
)

const turns = 24_000

var kept [turns]*[1024]byte
var recent *[1024]byte

// This is inlined.
func block() *[1024]byte {
	return new([1024]byte) // leaks
}

//go:noinline
func leak(turn int) {
	kept[turn] = block()
}

//go:noinline
func churn() {
	for turn := 0; turn < 10; turn++ {
		recent = block()
	}
}

//go:noinline
func isSampled() bool {
	return runtime.MemProfileRate != 0
}

func main() {
	for began := time.Now(); !isSampled() && time.Since(began) < 20*time.Second; {
	}
	for turn := 0; turn < turns; turn++ {
		leak(turn)
		churn()
	}
	runtime.GC()
	fmt.Println("truth leak", turns*1024)
	io.Copy(io.Discard, os.Stdin)
}
