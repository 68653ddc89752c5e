package cli

import (
	"testing"

	"github.com/keeptil/keeptil/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }
