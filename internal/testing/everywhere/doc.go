// Package everywhere has the test that erases people from all kinds of store at once.
package everywhere
