package all

import _ "github.com/kiln/kiln/internal/ops/norm" // registers its operators
