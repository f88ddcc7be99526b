// Bench measures pvekit beside github.com/luthermonson/go-proxmox on the simulator, and prints each ratio beside its
// target. It exits with status 1 if a target is missed. The method is in docs/performance.md.
//
//	go run -C internal/bench . [fleet] [polling] [wait] [upload] [resources] [scale] [xz] [zstd]
//	go run -C internal/bench . [idle] [watch] [list] [destroy] [dense] [progress]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"
)

// sizes says how much work each benchmark does.
type sizes struct {
	second        time.Duration // what stands for a second in the simulator's times
	fleet         int
	largeFleet    int
	concurrency   int
	allAtOnceRuns int // the slowest VM alone decides such a run, so one would be luck
	pollingRuns   int // the two sides differ by little, so one would be luck
	idleFleet     int
	listed        int // VMs in a list, and taken IDs of a range
	waits         int // for each length of task
	uploadBytes   int64
	imageBytes    int64
	guests        int
	rounds        int // of an upload or a listing
}

func fullSize() sizes {
	return sizes{
		second: time.Second, fleet: 50, largeFleet: 500, concurrency: 8, allAtOnceRuns: 5, waits: 60,
		pollingRuns: 3, idleFleet: 5000, listed: 1000,
		uploadBytes: 512 << 20, imageBytes: 4 << 30, guests: 10_000, rounds: 15,
	}
}

func (s sizes) seconds(n float64) time.Duration { return time.Duration(n * float64(s.second)) }

type benchmark func(context.Context, sizes) ([]row, error)

func benchmarks() map[string]benchmark {
	return map[string]benchmark{
		"fleet": benchFleet, "wait": benchWait, "upload": benchUpload, "resources": benchResources, "scale": benchScale,
		"xz": benchXZ, "zstd": benchZstd, "polling": benchPolling,
		"idle": benchIdle, "watch": benchWatch, "list": benchList, "destroy": benchDestroy, "dense": benchDense, "progress": benchProgress,
	}
}

func main() {
	serveIfChild()
	profile := flag.String("allocs", "", "write the clients' allocation profile to this file")
	flag.Parse()
	missed, err := run(context.Background(), os.Stdout, fullSize(), flag.Args())
	if *profile != "" {
		err = errors.Join(err, writeProfile(*profile))
	}
	switch {
	case err != nil:
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	case missed > 0:
		os.Exit(1)
	}
}

// run takes the named benchmarks, or all of them, one after the other.
func run(ctx context.Context, out io.Writer, s sizes, names []string) (missed int, err error) {
	all := benchmarks()
	known := slices.Sorted(maps.Keys(all))
	if len(names) == 0 {
		names = known
	}
	if i := slices.IndexFunc(names, func(name string) bool { return all[name] == nil }); i >= 0 {
		return 0, fmt.Errorf("there is no benchmark %q: choose from %v", names[i], known)
	}
	fmt.Fprintf(out, "%s, %s/%s, %d CPUs. The cluster is the simulator, in another process.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	for _, name := range names {
		fmt.Fprintf(out, "\n%s\n", name)
		rows, err := all[name](ctx, s)
		if err != nil {
			return missed, fmt.Errorf("%s: %w", name, err)
		}
		missed += printRows(out, rows)
	}
	fmt.Fprintf(out, "\nTargets missed: %d\n", missed)
	return missed, nil
}

func writeProfile(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	runtime.GC() // the profile ends at the last collection
	return errors.Join(pprof.Lookup("allocs").WriteTo(file, 0), file.Close())
}
