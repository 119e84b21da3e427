// Goroutines that wait for known times. With an argument, they wait until the input ends.
package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

var lock sync.Mutex

//go:noinline
func onLock() {
	lock.Lock()
	lock.Unlock()
}

//go:noinline
func onChannel(channel chan int) {
	<-channel
}

//go:noinline
func onTimer() {
	time.Sleep(time.Second)
}

func main() {
	var group sync.WaitGroup
	timed := func(name string, wait func()) {
		group.Add(1)
		go func() {
			began := time.Now()
			wait()
			fmt.Println("truth", name, time.Since(began).Nanoseconds())
			group.Done()
		}()
	}
	channel := make(chan int)
	lock.Lock()
	// Attaching to a program that cannot host the agent takes a moment.
	time.Sleep(200 * time.Millisecond)
	timed("main.onLock", onLock)
	timed("main.onChannel", func() { onChannel(channel) })
	if len(os.Args) > 1 {
		time.Sleep(100 * time.Millisecond)
		fmt.Println("done")
		_, _ = io.ReadAll(os.Stdin)
		return
	}
	timed("main.onTimer", onTimer)
	time.Sleep(700 * time.Millisecond)
	lock.Unlock()
	close(channel)
	group.Wait()
}
