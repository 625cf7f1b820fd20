"""What a competent user would write with each peer. The modules here run as commands of their own."""
