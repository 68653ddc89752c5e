// Keeptil expires, archives and deletes data in the stores of a data platform, by one policy file.
package main

import (
	"os"
	"time"

	"github.com/keeptil/keeptil/internal/cli"
)

func main() { os.Exit(cli.Main(time.Now)) }
