package api

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/keeptil/keeptil/internal/storekit"
)

// MaxPage is the most that the server lists, or deletes, in one call.
const MaxPage = 1000

type page[T any] struct {
	Pagination struct {
		HasMore *bool  `json:"has_more"`
		Next    string `json:"next_offset"`
	} `json:"pagination"`
	Results []T `json:"results"`

	// isKnown, if set, is asked whether the reply need be parsed.
	isKnown func(body []byte) bool
	skipped bool
}

// Skips implements httpjson.Skipping.
func (p *page[T]) Skips(body []byte) bool {
	p.skipped = p.isKnown != nil && p.isKnown(body)
	return p.skipped
}

// Complete keeps an error that came with status 200 from passing for an empty list.
func (p *page[T]) Complete() bool { return p.Pagination.HasMore != nil }

// listPage returns one page, and where the next starts; nothing after the last.
func listPage[T any](ctx context.Context, c *Client, path string, query url.Values, after string) (results []T, next string, err error) {
	return new(page[T]).fetch(ctx, c, path, query, after)
}

func (p *page[T]) fetch(ctx context.Context, c *Client, path string, query url.Values, after string) (results []T, next string, err error) {
	all := url.Values{"amount": {strconv.Itoa(MaxPage)}}
	maps.Copy(all, query)
	if after != "" {
		all.Set("after", after)
	}
	if err := c.get(ctx, path, all, p); err != nil || p.skipped || !*p.Pagination.HasMore {
		return p.Results, "", err
	}
	// JSON replaces bytes that are not UTF-8, and going on from the replacement could skip entries.
	next = p.Pagination.Next
	if next == "" || next == after || Garbled(next) {
		return nil, "", fmt.Errorf("GET %s: the listing has more, but no usable place to go on from", path)
	}
	return p.Results, next, nil
}

// Garbled reports whether a name may have been changed on its way through JSON.
func Garbled(name string) bool { return strings.ContainsRune(name, utf8.RuneError) }

func list[T any](ctx context.Context, c *Client, path string, query url.Values) iter.Seq2[T, error] {
	return storekit.Paged(func(after string) ([]T, string, error) { return listPage[T](ctx, c, path, query, after) })
}
