package main

// The ways in which the runtime leaves a goroutine's stack, or puts a frame on it that no call made.

import (
	"context"
	"os"
	"runtime"
	"runtime/pprof"
	"sync"
	"time"
)

// Each is called only by the function that is named after it, so that a frame of another goroutine would show.
var steps = []func(){byGrowing, byAllocating, byClock, byFaulting, byYielding, bySpinning}

func init() {
	cases["stress"] = stress
	cases["steps"] = func() { under(context.Background(), forever, "tenant", "acme", "route", "/pay") }
}

// For examples/inspect, which saves the snapshots.
func forever(context.Context) {
	for {
		for _, step := range steps {
			step()
		}
	}
}

//go:noinline
func descend(depth int) int {
	var room [64]int
	room[depth%64] = depth
	if depth > 0 {
		room[0] += descend(depth - 1)
	}
	return room[depth%7]
}

//go:noinline
func growing(done chan int) { done <- descend(40) }

// A new goroutine has a small stack.
//
//go:noinline
func byGrowing() {
	done := make(chan int)
	go growing(done)
	<-done
}

var kept [64][]*int

//go:noinline
func allocating() {
	for index := range kept {
		kept[index] = make([]*int, 1+index*8)
	}
}

//go:noinline
func byAllocating() { allocating() }

//go:noinline
func clock() { time.Since(time.Now()) }

//go:noinline
func byClock() { clock() }

//go:noinline
func recovering() {
	recover()
	sink += work(50)
}

//go:noinline
func faulting(pointer *int) int {
	return *pointer // fault
}

//go:noinline
func byFaulting() {
	defer recovering()
	faulting(nil)
}

//go:noinline
func yielding() { runtime.Gosched() }

//go:noinline
func byYielding() { yielding() }

// Only a signal can preempt this loop.
//
//go:noinline
func spinning() { sink += work(100) }

//go:noinline
func bySpinning() { spinning() }

// Runs all steps at once, under the runtime's own profiler.
func stress() {
	profile, _ := os.Create("own.pprof")
	pprof.StartCPUProfile(profile)
	var group sync.WaitGroup
	end := time.Now().Add(1200 * time.Millisecond)
	for _, step := range append(steps, runtime.GC) {
		group.Add(1)
		go func(step func()) {
			defer group.Done()
			for time.Now().Before(end) {
				for round := 0; round < 20; round++ {
					step()
				}
			}
		}(step)
	}
	group.Wait()
	pprof.StopCPUProfile()
	say("ok")
}
