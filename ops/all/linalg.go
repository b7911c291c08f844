package all

import _ "github.com/kiln/kiln/ops/linalg" // registers its operators
