package all

import _ "github.com/kiln/kiln/internal/ops/linalg" // registers its operators
