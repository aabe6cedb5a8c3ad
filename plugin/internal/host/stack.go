package host

import (
	"context"
	"sync"
	"time"
)

// CoreDNS starts a goroutine for each query, on a small stack, and growing that takes a sixth of a stock cache
// miss's CPU. This file saves most of that, which pays for all that loopguard adds. TestBenchHealthyPath measures it.
const (
	// queryStack is about what the plugins and the socket calls under them need, without forward.
	queryStack = 4 << 10
	// workerStack keeps Go from shrinking an idle worker's stack. And since Go gives new goroutines the
	// average stack size, a busy server's queries then start with enough.
	workerStack = 6 << 10
	// workerIdle is how soon the workers that a burst has needed are given back.
	workerIdle = 10 * time.Second
)

// ReserveStack grows the goroutine's stack in one step, while it has few frames to move. Pass false: only the frame's size matters.
//
//go:noinline
func ReserveStack(touch bool) {
	if touch {
		var frame [queryStack]byte
		keep(frame[:])
	}
}

//go:noinline
func keep([]byte) {}

// worker is what an exchange keeps from one query to the next.
type worker struct {
	start  chan struct{}
	life   context.Context // ends when forward is to give up
	cancel context.CancelFunc
}

// workers are goroutines that have run an exchange, and wait for the next.
var workers struct {
	sync.Mutex
	idle     []*exchange // the last one has the warmest stack
	expiring bool
}

// idleExchange returns an exchange whose worker waits to be started.
func idleExchange() *exchange {
	workers.Lock()
	defer workers.Unlock()
	if last := len(workers.idle) - 1; last >= 0 {
		e := workers.idle[last]
		workers.idle = workers.idle[:last]
		return e
	}
	e := &exchange{worker: worker{start: make(chan struct{}, 1)}}
	go e.work()
	return e
}

func (e *exchange) work() {
	for e.await(false) {
		if e.life == nil || e.life.Err() != nil {
			e.life, e.cancel = context.WithCancel(context.Background())
		}
		e.run()
		*e = exchange{worker: e.worker}
		workers.Lock()
		if workers.idle = append(workers.idle, e); !workers.expiring {
			workers.expiring = true
			time.AfterFunc(workerIdle, endIdleWorkers)
		}
		workers.Unlock()
	}
}

// await waits under a large frame. Pass false, as to ReserveStack.
//
//go:noinline
func (e *exchange) await(touch bool) bool {
	if touch {
		var frame [workerStack]byte
		keep(frame[:])
	}
	_, started := <-e.start
	return started
}

func endIdleWorkers() {
	workers.Lock()
	defer workers.Unlock()
	for _, e := range workers.idle {
		close(e.start)
	}
	workers.idle, workers.expiring = nil, false
}
