package cli

import (
	"github.com/keeptil/keeptil/internal/retention"
)

// kinds are the stores that a policy can name.
var kinds = []retention.Kind{}
