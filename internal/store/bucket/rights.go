package bucket

import (
	"path/filepath"

	"github.com/keeptil/keeptil/internal/blob"
)

// checkWritable warns of the first local folder from which a due file could not be deleted. A cloud does not tell without a try.
func (v *survey) checkWritable(e entry) {
	folder := filepath.Dir(e.Key)
	if !v.folder.IsLocal() || v.isRefused || folder == v.lastFolder {
		return
	}
	v.lastFolder = folder
	v.isRefused = blob.Unwritable(folder)
	if v.isRefused {
		v.run.Warnf("rights", "`apply` will fail, since this user cannot write to %s. Give it write access to all of %s.", folder, v.folder)
	}
}
