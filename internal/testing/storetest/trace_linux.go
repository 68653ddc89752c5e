package storetest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// SystemCall is one by which a process is about to change something outside itself.
type SystemCall struct {
	Name string
	// File is what the call's descriptor stands for, such as a path or socket:[7]. It is empty for a call that takes a path.
	File string
	// Data is the start of what is written.
	Data []byte
}

var changingCalls = map[uint64]string{
	unix.SYS_WRITE: "write", unix.SYS_PWRITE64: "write", unix.SYS_FSYNC: "sync", unix.SYS_FDATASYNC: "sync", unix.SYS_FTRUNCATE: "truncate",
	unix.SYS_RENAMEAT: "rename", unix.SYS_UNLINKAT: "unlink", unix.SYS_MKDIRAT: "mkdir",
}

// KillBefore runs a program, and sends it SIGKILL just before the first call that is chosen. If none is, the program must succeed.
// It follows the program as a debugger does, and so reaches the steps inside a library too.
func KillBefore(t *testing.T, cmd *exec.Cmd, isChosen func(SystemCall) bool) (wasKilled bool) {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	must(t, err)
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	// With a group of its own, the wait below takes no other child of the test.
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true, Setpgid: true}
	runtime.LockOSThread() // only the thread that starts it may trace it
	defer runtime.UnlockOSThread()
	err = cmd.Start()
	if errors.Is(err, syscall.EPERM) {
		t.Skip("this machine lets no process trace its child")
	}
	must(t, err)
	pid := cmd.Process.Pid
	defer func() { _ = cmd.Wait() }() // the loop has the status, and this only frees the rest

	for hasOptions := false; ; {
		var status unix.WaitStatus
		thread, err := unix.Wait4(-pid, &status, unix.WALL, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		must(t, err)
		if !hasOptions {
			hasOptions = true
			must(t, unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL))
		}
		switch {
		case thread == pid && !status.Stopped():
			if !wasKilled && status.ExitStatus() != 0 {
				text, _ := os.ReadFile(output.Name()) // the test fails either way
				t.Fatalf("the program ended with the status %#x:\n%s", status, text)
			}
			return wasKilled
		case wasKilled || !status.Stopped():
		case status.StopSignal() == atSystemCall:
			call, isChange := readCall(pid, thread)
			wasKilled = isChange && isChosen(call)
			if wasKilled {
				must(t, unix.Kill(pid, unix.SIGKILL))
			} else {
				resume(thread, 0)
			}
		case status.StopSignal() == unix.SIGTRAP || status.StopSignal() == unix.SIGSTOP: // these are the tracing's own
			resume(thread, 0)
		default:
			resume(thread, status.StopSignal())
		}
	}
}

// atSystemCall is the signal of a thread that has stopped before or after one.
const atSystemCall = unix.SIGTRAP | 0x80

func resume(thread int, signal unix.Signal) {
	_ = unix.PtraceSyscall(thread, int(signal)) // it fails for a thread that has ended meanwhile
}

func readCall(pid, thread int) (call SystemCall, isChange bool) {
	// This is the kernel's ptrace_syscall_info.
	var info struct {
		operation uint8
		_         [23]byte
		number    uint64
		args      [6]uint64
	}
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	call.Name = changingCalls[info.number]
	if errno != 0 || info.operation != unix.PTRACE_SYSCALL_INFO_ENTRY || call.Name == "" {
		return call, false
	}
	call.File, _ = os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", pid, int32(info.args[0]))) // a call that takes a path has no descriptor
	if call.Name == "write" {
		data := make([]byte, min(info.args[2], 64))
		size, _ := unix.PtracePeekData(thread, uintptr(info.args[1]), data) // what was read will do
		call.Data = data[:size]
	}
	return call, true
}
