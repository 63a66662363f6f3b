<?php
// Loaded into the application by surveygate. PHP's streams ignore proxy variables, so this wrapper opens the built-in
// one through the proxy for an intercepted host, and records any other host.
final class SurveygateStream implements IteratorAggregate
{
    public $context;
    private $stream;

    public static function registerWrappers()
    {
        foreach (array_intersect(['http', 'https'], stream_get_wrappers()) as $scheme) {
            stream_wrapper_unregister($scheme);
            stream_wrapper_register($scheme, self::class, STREAM_IS_URL);
        }
    }

    private static function isIntercepted($host, $port)
    {
        foreach (explode(' ', getenv('SURVEYGATE_INTERCEPTED_HOSTS')) as $pattern) {
            $isSuffix = strpos($pattern, '.') === 0 && substr($host, -strlen($pattern)) === $pattern;
            if ($isSuffix || in_array($pattern, ['*', $host, "$host:$port", "[$host]:$port"], true)) {
                return true;
            }
        }
        return false;
    }

    public function stream_open($url, $mode)
    {
        $host = trim(strtolower((string) parse_url($url, PHP_URL_HOST)), '[]');
        $port = parse_url($url, PHP_URL_PORT) ?: (stripos($url, 'https') === 0 ? 443 : 80);
        $context = $this->context ?: stream_context_get_default();
        if (self::isIntercepted($host, $port)) {
            $context = stream_context_create(array_replace_recursive(stream_context_get_options($context), [
                'http' => ['proxy' => 'tcp://127.0.0.1:' . getenv('SURVEYGATE_CAPTURE_PORT')],
                'ssl' => ['cafile' => getenv('SURVEYGATE_CAPTURE_CA')],
            ]));
        } else {
            @file_put_contents(getenv('SURVEYGATE_PASSTHROUGH_FILE'), "$host $port\n", FILE_APPEND);
        }
        array_map('stream_wrapper_restore', array_intersect(['http', 'https'], stream_get_wrappers()));
        $http_response_header = null;
        try {
            $this->stream = fopen($url, $mode, false, $context);
        } finally {
            self::registerWrappers();
        }
        // PHP sets this variable in the caller's scope, which is now this method. Only the global scope is reachable.
        $GLOBALS['http_response_header'] = $http_response_header;
        return (bool) $this->stream;
    }

    // The application finds this object, in place of the response's headers, in its stream's "wrapper_data".
    public function getIterator(): Iterator
    {
        return new ArrayIterator(stream_get_meta_data($this->stream)['wrapper_data']);
    }

    public function stream_read($byteCount)
    {
        return fread($this->stream, $byteCount);
    }

    public function stream_eof()
    {
        return feof($this->stream);
    }

    public function stream_stat()
    {
        return fstat($this->stream);
    }

    public function stream_cast()
    {
        return $this->stream;
    }

    public function stream_set_option($option, $first, $second)
    {
        if ($option === STREAM_OPTION_READ_TIMEOUT) {
            return stream_set_timeout($this->stream, $first, $second);
        }
        return $option === STREAM_OPTION_BLOCKING && stream_set_blocking($this->stream, (bool) $first);
    }

    public function url_stat()
    {
        return false;
    }
}

SurveygateStream::registerWrappers();
