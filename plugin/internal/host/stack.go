package host

import (
	"sync"
	"time"
)

// CoreDNS starts a goroutine for each query, on a small stack, and growing that takes a sixth of a stock cache
// miss's CPU. This file saves most of that, which pays for all that loopguard adds. TestBenchHealthyPath measures it.
const (
	// queryStack is about what the plugins and the socket calls under them need, without forward.
	queryStack = 4 << 10
	// workerStack keeps Go from shrinking an idle worker's stack.
	workerStack = 6 << 10
	// ballastStack raises the average stack of a server's few dozen goroutines to what a query needs. Its pages are never touched.
	ballastStack = 128 << 10
	// workerIdle is how soon the workers that a burst has needed are given back.
	workerIdle = 2 * time.Second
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

// RaiseFirstStack has most queries start with enough, since Go gives new goroutines the average stack size.
var RaiseFirstStack = sync.OnceFunc(func() { go ballast(false) })

//go:noinline
func ballast(touch bool) {
	if touch {
		var frame [ballastStack]byte
		keep(frame[:])
	}
	select {}
}

//go:noinline
func keep([]byte) {}

// Task is what a worker runs.
type Task interface{ Run() }

// Workers are goroutines that have run a task, and wait for the next. The zero value is ready for concurrent use.
type Workers struct {
	mu       sync.Mutex
	idle     []chan Task // the last one has the warmest stack
	expiring bool
}

// Go runs a task on another goroutine.
func (w *Workers) Go(task Task) {
	var tasks chan Task
	w.mu.Lock()
	if last := len(w.idle) - 1; last >= 0 {
		tasks, w.idle = w.idle[last], w.idle[:last]
	} else {
		tasks = make(chan Task, 1)
		go w.work(tasks)
	}
	w.mu.Unlock()
	tasks <- task
}

func (w *Workers) work(tasks chan Task) {
	for task := await(tasks, false); task != nil; task = await(tasks, false) {
		task.Run()
		w.mu.Lock()
		if w.idle = append(w.idle, tasks); !w.expiring {
			w.expiring = true
			time.AfterFunc(workerIdle, w.endIdle)
		}
		w.mu.Unlock()
	}
}

// await waits under a large frame. Pass false, as to ReserveStack.
//
//go:noinline
func await(tasks chan Task, touch bool) Task {
	if touch {
		var frame [workerStack]byte
		keep(frame[:])
	}
	return <-tasks
}

func (w *Workers) endIdle() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, tasks := range w.idle {
		close(tasks)
	}
	w.idle, w.expiring = nil, false
}
