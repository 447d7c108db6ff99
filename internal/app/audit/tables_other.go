//go:build !linux

package audit

import (
	"context"
	"errors"

	"github.com/med/med/internal/state/playback"
)

func retold(context.Context, *playback.State) (*playback.State, error) {
	return nil, errors.New("this needs a lab, which needs Linux")
}
