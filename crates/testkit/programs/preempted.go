// Each collection has to stop a goroutine that never yields, which Go does with SIGURG.
package main

import (
	"runtime"
	"time"
)

//go:noinline
func spin() {
	for {
	}
}

func collect() {
	runtime.GOMAXPROCS(2)
	go spin()
	for round := 0; round < 20; round++ {
		runtime.GC()
	}
	time.Sleep(50 * time.Millisecond)
	println("collected")
}

func main() { collect() }
