package all

import _ "github.com/kiln/kiln/internal/ops/ordering" // registers its operators
