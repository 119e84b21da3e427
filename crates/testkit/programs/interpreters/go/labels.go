package main

import (
	"context"
	"runtime/pprof"
)

func init() {
	cases["labels"] = labels
	cases["requests"] = requests
}

func under(parent context.Context, body func(context.Context), pairs ...string) {
	pprof.Do(parent, pprof.Labels(pairs...), body)
}

//go:noinline
func unlabelled() { sink += work(20000) }

//go:noinline
func crowded() { sink += work(20000) }

func labels() {
	under(context.Background(), func(outer context.Context) {
		measure("direct", 300, direct)
		under(outer, func(context.Context) {
			// A goroutine inherits its creator's labels.
			done := make(chan bool)
			go func() {
				measure("relayed", 250, relayed)
				done <- true
			}()
			<-done
		}, "tenant", "größe", "route", "/pay")
	}, "tenant", "acme")
	measure("unlabelled", 100, unlabelled)
	// A map needs several buckets for these.
	var pairs []string
	for index := 10; index < 24; index++ {
		pairs = append(pairs, "key"+decimal(index), decimal(index))
	}
	under(context.Background(), func(context.Context) { measure("crowded", 100, crowded) }, pairs...)
}

//go:noinline
func even() { sink += work(3000) }

//go:noinline
func odd() { sink += work(3000) }

var garbage []byte

// Each request has a set of its own, and the collector hands the memory of old ones to new ones.
func requests() {
	for request := 0; request < 12000; request++ {
		serve, side := even, "even"
		if request%2 == 1 {
			serve, side = odd, "odd"
		}
		under(context.Background(), func(context.Context) { serve() }, "request", decimal(request), "side", side)
		garbage = make([]byte, 8<<10)
	}
}
