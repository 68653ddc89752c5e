package cli

import (
	"runtime/debug"
	"testing"
)

func TestTheVersionNamesItsCommit(t *testing.T) {
	info := &debug.BuildInfo{
		Main:     debug.Module{Version: "v1.2.0"},
		Settings: []debug.BuildSetting{{Key: "vcs.revision", Value: "0123abc"}, {Key: "vcs.modified", Value: "true"}},
	}
	got := buildOf(info).String()
	if got != "v1.2.0, from commit 0123abc with changes" {
		t.Errorf("the version is %q", got)
	}
}
