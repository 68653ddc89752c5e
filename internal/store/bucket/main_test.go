package bucket

import (
	"testing"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMain(m *testing.M) {
	batchSize = 4
	testserver.Main(m)
}
