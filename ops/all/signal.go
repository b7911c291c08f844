package all

import _ "github.com/kiln/kiln/ops/signal" // registers its operators
