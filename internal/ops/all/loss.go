package all

import _ "github.com/kiln/kiln/internal/ops/loss" // registers its operators
