package claim

import (
	"slices"

	"github.com/millrace/millrace/internal/fetch"
)

// loan is a response in which some of a Buffer's values lie. Their records are all below an offset.
type loan struct {
	*fetch.Loan
	below int64
}

// loans holds a Buffer's loans, oldest first. Behind a stuck record none is returned, and the garbage collector ends those that it can.
type loans []loan

func (l *loans) add(fetched fetch.Fetched) {
	if fetched.Loan != nil {
		*l = append(slices.DeleteFunc(*l, loan.Over), loan{fetched.Loan, fetched.Next})
	}
}

// returnBelow returns the loans whose records all lie below position.
func (l *loans) returnBelow(position int64) {
	for len(*l) > 0 && (*l)[0].below <= position {
		(*l)[0].Return()
		*l = (*l)[1:]
	}
}
