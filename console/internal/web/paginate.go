package web

import (
	"fmt"
	"slices"
	"strconv"
)

// Paginate returns the part of a list that the request's "page" names, and the links to the others. view and pairs are as for URL.
// A list may have shrunk since a link was made, so a page beyond the end is the last.
func Paginate[T any](r *Request, all []T, perPage int, view string, pairs ...string) ([]T, Pager) {
	last := max(1, (len(all)+perPage-1)/perPage)
	page, _ := strconv.Atoi(r.Param("page")) // Anything else is the first.
	page = min(max(page, 1), last)
	link := func(to int, shown bool) string {
		if !shown {
			return ""
		}
		return URL(view, slices.Concat(pairs, []string{"page", strconv.Itoa(to)})...)
	}
	from, to := (page-1)*perPage, min(page*perPage, len(all))
	return all[from:to], Pager{
		Text:  fmt.Sprintf("%s to %s of %s", Number(min(from+1, to)), Number(to), Number(len(all))),
		First: link(1, page > 2), Previous: link(page-1, page > 1), Next: link(page+1, page < last),
	}
}
