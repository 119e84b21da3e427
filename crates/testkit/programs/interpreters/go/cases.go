// The cases of tests/cli/interpreters/go.rs. The first argument names one.
package main

import (
	"os"
	"runtime"
	"syscall"
	"time"
	"unsafe"
)

var cases = map[string]func(){"split": split, "environment": environment, "lines": lines}

func main() { cases[os.Args[1]]() }

func say(words ...string) {
	line := ""
	for _, word := range words {
		line += word + " "
	}
	os.Stdout.WriteString(line[:len(line)-1] + "\n")
}

func decimal(number int) string {
	if number < 10 {
		return string(rune('0' + number))
	}
	return decimal(number/10) + decimal(number%10)
}

func threadTime() time.Duration {
	const threadClock = 3
	var now syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, threadClock, uintptr(unsafe.Pointer(&now)), 0)
	return time.Duration(now.Nano())
}

// Repeats a step for so much CPU time, and prints what it took.
func measure(name string, milliseconds time.Duration, step func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	start := threadTime()
	for threadTime()-start < milliseconds*time.Millisecond {
		step()
	}
	say("truth", name, decimal(int(threadTime()-start)))
}

var divisor uint64 = 1000003

// The compiler inlines this and the next.
func work(rounds int) uint64 {
	x := divisor
	for i := 0; i < rounds; i++ {
		x = (x*x + 12345) % divisor * x % divisor * x % divisor // hottest
	}
	return x
}

func relay(rounds int) uint64 { return work(rounds) + 1 }

var sink uint64

//go:noinline
func direct() { sink += work(20000) }

//go:noinline
func relayed() {
	sink += relay(20000) // relaying
}

type shape[T any] struct{ rounds int }

//go:noinline
func (s *shape[T]) area() { sink += work(s.rounds) }

//go:noinline
func generic() { (&shape[int]{20000}).area() }

func split() {
	measure("direct", 450, direct)
	measure("relayed", 300, relayed)
	measure("generic", 250, generic)
}

func environment() {
	say(os.Args...)
	say("GODEBUG", os.Getenv("GODEBUG"), "GOMAXPROCS", decimal(runtime.GOMAXPROCS(0)))
	for _, variable := range os.Environ() {
		say(variable)
	}
}

// Prints what the runtime makes of addresses all over its code: the line, the file and the innermost function.
func lines() {
	first, _, _, _ := runtime.Caller(0)
	for runtime.FuncForPC(first-1) != nil {
		first = runtime.FuncForPC(first - 1).Entry()
	}
	for pc := first; runtime.FuncForPC(pc) != nil; pc += 97 {
		function := runtime.FuncForPC(pc)
		frame, _ := runtime.CallersFrames([]uintptr{pc + 1}).Next()
		if frame.Line > 0 && frame.Function != "" && frame.Entry == function.Entry() {
			say(decimal(int(pc)), decimal(frame.Line), frame.File, frame.Function)
		}
	}
}
