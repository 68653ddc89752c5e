package blob

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// ErrOwnerRefused says that CopyAccess has copied all but the owner or the group.
var ErrOwnerRefused = errors.New("a new file could not have the owner")

// CopyAccess gives a new file the owner, the mode and the access control list of the file at a path.
// It does not open that one, since to close a file is to drop this process's locks on it.
func CopyAccess(file *os.File, model string) error {
	info, err := os.Stat(model)
	if err != nil {
		return err
	}
	owner, _ := info.Sys().(*syscall.Stat_t) // it is, on every system that keeptil is built for
	// Only root may give a file away, and yet a member may give it to a group.
	groupErr := file.Chown(-1, int(owner.Gid))
	userErr := file.Chown(int(owner.Uid), -1)
	if err := file.Chmod(info.Mode()); err != nil {
		return err
	}
	if err := copyAccessList(file, model); err != nil {
		return fmt.Errorf("copy the access list of %s: %w", model, err)
	}
	if err := cmp.Or(userErr, groupErr); err != nil {
		return fmt.Errorf("%w of %s: %w", ErrOwnerRefused, model, err)
	}
	return nil
}

func copyAccessList(file *os.File, model string) error {
	const attribute = "system.posix_acl_access"
	list := make([]byte, 64<<10)
	size, err := unix.Getxattr(model, attribute, list)
	if err != nil {
		return nil //nolint:nilerr // the file has no such list, or its file system has none at all
	}
	return unix.Fsetxattr(int(file.Fd()), attribute, list[:size], 0)
}

// Unwritable reports whether the system refuses this user a write to a file or folder. It opens nothing, so it drops no lock.
func Unwritable(path string) bool {
	err := unix.Access(path, unix.W_OK)
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS)
}
