// Package groups is a section of the console.
package groups

import (
	"github.com/millrace/millrace/console/internal/actions"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/tasks"
)

// Section is the pages.
type Section struct{}

// New returns the section.
func New(*tasks.Group, *actions.Desk, *control.Client) *Section { return &Section{} }

// Register adds the pages.
func (s *Section) Register(*web.Site) {}

// Glance returns the section's part of the overview.
func (s *Section) Glance(*web.Request) (web.Glance, error) { return web.Glance{}, nil }
