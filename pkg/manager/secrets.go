package manager

import (
	"context"
	"errors"
	"maps"

	"github.com/berth-volumes/berth/pkg/volume"
)

type secretKey struct{}

// WithSecret returns a context that carries a secret, for callers that send one with
// each request, as those of a CSI driver do. It serves for any reference that
// [Config.Secrets] refuses with [volume.ErrInvalid], such as an unknown one. The
// secret is never stored, so work that goes on in the background is without it.
func WithSecret(ctx context.Context, secret volume.Secret) context.Context {
	return context.WithValue(ctx, secretKey{}, secret)
}

// orCallers falls back on the secret of [WithSecret].
func orCallers(stored volume.SecretResolver) volume.SecretResolver {
	return func(ctx context.Context, ref string) (volume.Secret, error) {
		secret, err := stored(ctx, ref)
		if given, _ := ctx.Value(secretKey{}).(volume.Secret); len(given) > 0 && errors.Is(err, volume.ErrInvalid) {
			return maps.Clone(given), nil
		}
		return secret, err
	}
}
