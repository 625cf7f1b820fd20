"""Reports, alert rules, cluster profiles and the views that readers see."""
