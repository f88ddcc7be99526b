package main

import (
	"runtime"
	"runtime/metrics"
	"slices"
	"syscall"
	"time"
)

// cost is what a piece of work took in this process, in nanoseconds, bytes and pieces.
type cost struct {
	time, cpu, bytes, allocations float64
}

func measure(work func() error) (cost, error) {
	runtime.GC() // so that nobody pays for another's garbage
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	began, cpu := time.Now(), cpuTime()
	err := work()
	c := cost{time: float64(time.Since(began)), cpu: float64(cpuTime() - cpu)}
	runtime.ReadMemStats(&after)
	c.bytes, c.allocations = float64(after.TotalAlloc-before.TotalAlloc), float64(after.Mallocs-before.Mallocs)
	return c, err
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// alternate gives the median costs of two ways to do one job. They take turns, so that a busy spell of the machine
// hits both, after a round that is not counted.
func alternate(rounds int, ours, base func() error) (oursCost, baseCost cost, err error) {
	var costs [2][]cost
	for range rounds + 1 {
		for i, work := range []func() error{ours, base} {
			c, err := measure(work)
			if err != nil {
				return cost{}, cost{}, err
			}
			costs[i] = append(costs[i], c)
		}
	}
	return median(costs[0][1:]), median(costs[1][1:]), nil
}

func median(costs []cost) cost {
	of := func(figure func(cost) float64) float64 {
		var figures []float64
		for _, c := range costs {
			figures = append(figures, figure(c))
		}
		slices.Sort(figures)
		return figures[len(figures)/2]
	}
	return cost{
		time: of(func(c cost) float64 { return c.time }), cpu: of(func(c cost) float64 { return c.cpu }),
		bytes: of(func(c cost) float64 { return c.bytes }), allocations: of(func(c cost) float64 { return c.allocations }),
	}
}

// watchHeap follows what each garbage collection finds alive. It forces none meanwhile, which would empty the pools
// and so add to the bytes allocated. The function that it returns gives the most that was alive beyond the start.
func watchHeap() (stop func() float64) {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	live := func() float64 {
		metrics.Read(sample)
		return float64(sample[0].Value.Uint64())
	}
	runtime.GC()
	runtime.GC() // the second frees what the pools held
	base, stopping, result := live(), make(chan struct{}), make(chan float64)
	go func() {
		peak, tick := base, time.Tick(10*time.Millisecond)
		for {
			select {
			case <-tick:
				peak = max(peak, live())
			case <-stopping:
				runtime.GC()
				result <- max(peak, live()) - base
				return
			}
		}
	}()
	return func() float64 {
		close(stopping)
		return <-result
	}
}
