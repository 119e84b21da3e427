// Leaks beside a function that allocates ten times as much and keeps nothing. It never asks for a profile itself.
// It sleeps first, and so gives no sample of time. At the end it waits for its input to end, and kills itself.
package main

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"syscall"
	"time"
)

const turns = 24_000

var kept [turns]*[1024]byte
var recent *[1024]byte
var mark []byte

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

// A reading that has this block was taken after the last collection. It is too large to go unsampled.
//
//go:noinline
func markEnd() {
	mark = make([]byte, 512<<10)
}

func main() {
	time.Sleep(time.Second)
	if runtime.MemProfileRate == 0 {
		panic("the sampler is still off")
	}
	for turn := 0; turn < turns; turn++ {
		leak(turn)
		churn()
	}
	runtime.GC()
	markEnd()
	fmt.Println("truth leak", turns*1024)
	io.Copy(io.Discard, os.Stdin)
	syscall.Kill(os.Getpid(), syscall.SIGKILL)
}
