from knowngood.cli.main import main

raise SystemExit(main())
