package bench

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// printRow prints one line of the table whose head is in scripts/bench.
func printRow(job string, ours cost, baseline string, results ...string) {
	fmt.Printf("| %s | %s (%s CPU) | %s | %s | %s |\n", job, lasting(ours.wall), lasting(ours.cpu), megabytes(ours.peak), baseline, strings.Join(results, "; "))
}

// of describes a baseline.
func (c cost) of(name string) string {
	if c.peak == 0 {
		return name + ": " + lasting(c.wall)
	}
	return name + ": " + lasting(c.wall) + ", " + megabytes(c.peak)
}

// against puts a figure beside its target.
func against(figure, target string, met bool) string {
	if met {
		return fmt.Sprintf("%s (target %s: met)", figure, target)
	}
	return fmt.Sprintf("%s (target %s: **missed**)", figure, target)
}

func ratio(a, b time.Duration) float64 { return a.Seconds() / b.Seconds() }

// speed is for a target such as "4x faster" or "half its rate".
func speed(ours, baseline cost, least float64) string {
	r := ratio(baseline.wall, ours.wall)
	return against(fmt.Sprintf("%.2fx its speed", r), fmt.Sprintf("%gx or more", least), r >= least)
}

// slowdown is for a target such as "at most 2x its time".
func slowdown(ours, baseline cost, most float64) string {
	r := ratio(ours.wall, baseline.wall)
	return against(fmt.Sprintf("%.2fx its time", r), fmt.Sprintf("%gx or less", most), r <= most)
}

func memory(ours cost, mostMegabytes int64) string {
	return against(megabytes(ours.peak), "under "+megabytes(mostMegabytes*1e6), ours.peak < mostMegabytes*1e6)
}

func longest(what string, took, most time.Duration) string {
	return against("longest "+what+" "+lasting(took), lasting(most)+" or less", took <= most)
}

func lasting(d time.Duration) string {
	if d < time.Second {
		return fmt.Sprintf("%d ms", d.Round(time.Millisecond).Milliseconds())
	}
	return fmt.Sprintf("%.1f s", d.Seconds())
}

func megabytes(bytes int64) string { return fmt.Sprintf("%.0f MB", float64(bytes)/1e6) }

func count(n int) string { return humanize.Comma(int64(n)) }
