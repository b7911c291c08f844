package attend

func dotRows(args *rowArgs) { dotRowsAVX2(args) }

func mixRows(args *rowArgs) { mixRowsAVX2(args) }
