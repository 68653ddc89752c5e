package lakefs

import (
	"testing"

	"github.com/keeptil/keeptil/internal/storekit/spill"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// TestMain lowers two limits, so that small repositories fill several batches and sort on disk.
func TestMain(m *testing.M) {
	batchSize, spill.DefaultMemory = 600, 1<<10
	testserver.Main(m)
}

// TreatAllAsLarge is for a test that does not run in parallel.
func TreatAllAsLarge(t *testing.T) {
	usual := largeFrom
	largeFrom = 0
	t.Cleanup(func() { largeFrom = usual })
}
