package all

import _ "github.com/kiln/kiln/internal/ops/vision" // registers its operators
