package all

import _ "github.com/kiln/kiln/internal/ops/signal" // registers its operators
