// Package browser tests the dashboard in headless Chromium.
package browser
