package all

import _ "github.com/kiln/kiln/internal/ops/sequence" // registers its operators
