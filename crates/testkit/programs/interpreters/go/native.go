package main

// Calls into C, and from C back into Go.

/*
void c_work(int rounds);
void c_relay(int depth, int rounds);
void c_in_thread(int rounds);
*/
import "C"

func init() {
	steps = append(steps, byCallingBack, byPanickingThroughC)
	cases["cgo"] = func() {
		measure("intoC", 250, intoC)
		measure("throughC", 250, throughC)
		C.c_in_thread(8000000)
	}
}

//go:noinline
func intoC() { C.c_work(50000) }

//go:noinline
func throughC() { C.c_relay(1, 50000) }

//go:noinline
func byCallingBack() {
	// The callback outgrows a new goroutine's stack, which then moves while C is running.
	done := make(chan bool)
	go callingBack(done)
	<-done
}

//go:noinline
func callingBack(done chan bool) {
	C.c_relay(1, 10)
	done <- true
}

//go:noinline
func byPanickingThroughC() {
	defer recovering()
	C.c_relay(1, -1)
}

//export calledBack
func calledBack(depth, rounds C.int) {
	if depth > 0 {
		C.c_relay(depth-1, rounds)
	} else {
		innermost(int(rounds))
	}
}

//go:noinline
func innermost(rounds int) {
	if rounds < 0 {
		panic("through C")
	}
	sink += work(rounds) + uint64(descend(8))
}

// A host in C calls this, where the package is built as a library.
//
//export run
func run() { cases["cgo"]() }
