// Leaks beside a function that allocates ten times as much and keeps nothing. It never asks for a profile itself.
package main

import (
	"fmt"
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

// The heap is read from outside, which begins a moment after the first sample and ends with the process.
func wait() {
	for began := time.Now(); time.Since(began) < 250*time.Millisecond; {
	}
}

func main() {
	wait()
	for turn := 0; turn < turns; turn++ {
		leak(turn)
		churn()
		if turn%200 == 0 {
			time.Sleep(time.Millisecond)
		}
	}
	wait()
	fmt.Println("truth leak", turns*1024)
}
